package org.ggf.drmaa;

public class DrmsExitException extends DrmaaException {
    public DrmsExitException() {}

    public DrmsExitException(String message) {
        super(message);
    }
}
