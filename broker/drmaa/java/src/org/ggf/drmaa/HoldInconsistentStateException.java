package org.ggf.drmaa;

/** The job cannot be held in its state. */
public class HoldInconsistentStateException extends InconsistentStateException {
    public HoldInconsistentStateException() {}

    public HoldInconsistentStateException(String message) {
        super(message);
    }
}
