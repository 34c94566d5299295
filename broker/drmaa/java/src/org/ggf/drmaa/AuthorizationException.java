package org.ggf.drmaa;

public class AuthorizationException extends DrmaaException {
    public AuthorizationException() {}

    public AuthorizationException(String message) {
        super(message);
    }
}
