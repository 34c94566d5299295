package org.ggf.drmaa;

/** The action makes no sense in the job's state. */
public abstract class InconsistentStateException extends DrmaaException {
    public InconsistentStateException() {}

    public InconsistentStateException(String message) {
        super(message);
    }
}
