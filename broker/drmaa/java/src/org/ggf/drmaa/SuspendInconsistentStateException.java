package org.ggf.drmaa;

/** The job cannot be suspended in its state. */
public class SuspendInconsistentStateException extends InconsistentStateException {
    public SuspendInconsistentStateException() {}

    public SuspendInconsistentStateException(String message) {
        super(message);
    }
}
