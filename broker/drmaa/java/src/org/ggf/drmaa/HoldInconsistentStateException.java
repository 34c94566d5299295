package org.ggf.drmaa;

public class HoldInconsistentStateException extends InconsistentStateException {
    public HoldInconsistentStateException() {}

    public HoldInconsistentStateException(String message) {
        super(message);
    }
}
