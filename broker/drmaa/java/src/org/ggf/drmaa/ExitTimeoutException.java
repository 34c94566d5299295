package org.ggf.drmaa;

/** The time ran out before the jobs had ended. */
public class ExitTimeoutException extends DrmaaException {
    public ExitTimeoutException() {}

    public ExitTimeoutException(String message) {
        super(message);
    }
}
