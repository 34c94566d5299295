package org.ggf.drmaa;

/** A session is open already. */
public class AlreadyActiveSessionException extends DrmaaException {
    public AlreadyActiveSessionException() {}

    public AlreadyActiveSessionException(String message) {
        super(message);
    }
}
