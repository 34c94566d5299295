package org.ggf.drmaa;

/** The session could not be closed. */
public class DrmsExitException extends DrmaaException {
    public DrmsExitException() {}

    public DrmsExitException(String message) {
        super(message);
    }
}
