package org.ggf.drmaa;

public class SuspendInconsistentStateException extends InconsistentStateException {
    public SuspendInconsistentStateException() {}

    public SuspendInconsistentStateException(String message) {
        super(message);
    }
}
