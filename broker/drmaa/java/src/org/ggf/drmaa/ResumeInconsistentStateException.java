package org.ggf.drmaa;

/** The job cannot be resumed in its state. */
public class ResumeInconsistentStateException extends InconsistentStateException {
    public ResumeInconsistentStateException() {}

    public ResumeInconsistentStateException(String message) {
        super(message);
    }
}
