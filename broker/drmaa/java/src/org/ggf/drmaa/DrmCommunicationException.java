package org.ggf.drmaa;

public class DrmCommunicationException extends DrmaaException {
    public DrmCommunicationException() {}

    public DrmCommunicationException(String message) {
        super(message);
    }
}
