package org.ggf.drmaa;

public class ReleaseInconsistentStateException extends InconsistentStateException {
    public ReleaseInconsistentStateException() {}

    public ReleaseInconsistentStateException(String message) {
        super(message);
    }
}
