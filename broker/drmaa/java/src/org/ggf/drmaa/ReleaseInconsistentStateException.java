package org.ggf.drmaa;

/** The job cannot be released in its state. */
public class ReleaseInconsistentStateException extends InconsistentStateException {
    public ReleaseInconsistentStateException() {}

    public ReleaseInconsistentStateException(String message) {
        super(message);
    }
}
