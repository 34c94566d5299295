package org.ggf.drmaa;

public class DrmsInitException extends DrmaaException {
    public DrmsInitException() {}

    public DrmsInitException(String message) {
        super(message);
    }
}
