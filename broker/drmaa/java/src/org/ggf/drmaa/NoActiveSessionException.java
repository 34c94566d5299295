package org.ggf.drmaa;

/** No session is open. */
public class NoActiveSessionException extends DrmaaException {
    public NoActiveSessionException() {}

    public NoActiveSessionException(String message) {
        super(message);
    }
}
