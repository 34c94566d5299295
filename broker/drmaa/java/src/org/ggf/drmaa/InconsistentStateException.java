package org.ggf.drmaa;

public abstract class InconsistentStateException extends DrmaaException {
    public InconsistentStateException() {}

    public InconsistentStateException(String message) {
        super(message);
    }
}
