package org.ggf.drmaa;

/** The resource manager is busy; the same call may succeed later. */
public class TryLaterException extends DrmaaException {
    public TryLaterException() {}

    public TryLaterException(String message) {
        super(message);
    }
}
