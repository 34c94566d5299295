package org.ggf.drmaa;

/** The job is unknown, or has been reaped. */
public class InvalidJobException extends DrmaaException {
    public InvalidJobException() {}

    public InvalidJobException(String message) {
        super(message);
    }
}
