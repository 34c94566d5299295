package org.ggf.drmaa;

/** A fault of the implementation. */
public class InternalException extends RuntimeException {
    public InternalException() {}

    public InternalException(String message) {
        super(message);
    }
}
