package org.ggf.drmaa;

/** The session could not be opened. */
public class DrmsInitException extends DrmaaException {
    public DrmsInitException() {}

    public DrmsInitException(String message) {
        super(message);
    }
}
