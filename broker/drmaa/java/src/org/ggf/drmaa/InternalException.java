package org.ggf.drmaa;

public class InternalException extends RuntimeException {
    public InternalException() {}

    public InternalException(String message) {
        super(message);
    }
}
