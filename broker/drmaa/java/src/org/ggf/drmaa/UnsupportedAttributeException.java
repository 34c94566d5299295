package org.ggf.drmaa;

public class UnsupportedAttributeException extends DrmaaException {
    public UnsupportedAttributeException() {}

    public UnsupportedAttributeException(String message) {
        super(message);
    }
}
