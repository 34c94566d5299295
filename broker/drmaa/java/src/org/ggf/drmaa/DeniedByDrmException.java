package org.ggf.drmaa;

/** The job was refused, and would be again. */
public class DeniedByDrmException extends DrmaaException {
    public DeniedByDrmException() {}

    public DeniedByDrmException(String message) {
        super(message);
    }
}
