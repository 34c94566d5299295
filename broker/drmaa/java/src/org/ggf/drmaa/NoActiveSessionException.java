package org.ggf.drmaa;

public class NoActiveSessionException extends DrmaaException {
    public NoActiveSessionException() {}

    public NoActiveSessionException(String message) {
        super(message);
    }
}
