package org.ggf.drmaa;

public class ResumeInconsistentStateException extends InconsistentStateException {
    public ResumeInconsistentStateException() {}

    public ResumeInconsistentStateException(String message) {
        super(message);
    }
}
