package org.ggf.drmaa;

public class AlreadyActiveSessionException extends DrmaaException {
    public AlreadyActiveSessionException() {}

    public AlreadyActiveSessionException(String message) {
        super(message);
    }
}
