package org.ggf.drmaa;

/** The root of DRMAA's checked exceptions. */
public abstract class DrmaaException extends Exception {
    public DrmaaException() {}

    public DrmaaException(String message) {
        super(message);
    }
}
