package org.ggf.drmaa;

/** The caller may not do this. */
public class AuthorizationException extends DrmaaException {
    public AuthorizationException() {}

    public AuthorizationException(String message) {
        super(message);
    }
}
