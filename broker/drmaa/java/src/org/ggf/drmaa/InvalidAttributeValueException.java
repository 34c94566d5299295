package org.ggf.drmaa;

/** The attribute cannot take this value. */
public class InvalidAttributeValueException extends DrmaaException {
    public InvalidAttributeValueException() {}

    public InvalidAttributeValueException(String message) {
        super(message);
    }
}
