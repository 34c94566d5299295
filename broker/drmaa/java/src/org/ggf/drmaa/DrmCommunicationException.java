package org.ggf.drmaa;

/** The resource manager did not answer. */
public class DrmCommunicationException extends DrmaaException {
    public DrmCommunicationException() {}

    public DrmCommunicationException(String message) {
        super(message);
    }
}
