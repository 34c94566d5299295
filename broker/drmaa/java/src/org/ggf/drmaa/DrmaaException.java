package org.ggf.drmaa;

public abstract class DrmaaException extends Exception {
    public DrmaaException() {}

    public DrmaaException(String message) {
        super(message);
    }
}
