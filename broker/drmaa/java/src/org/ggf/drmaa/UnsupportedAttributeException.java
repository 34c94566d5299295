package org.ggf.drmaa;

/** The template lacks this optional attribute. */
public class UnsupportedAttributeException extends DrmaaException {
    public UnsupportedAttributeException() {}

    public UnsupportedAttributeException(String message) {
        super(message);
    }
}
