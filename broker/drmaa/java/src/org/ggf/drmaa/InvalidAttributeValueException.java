package org.ggf.drmaa;

public class InvalidAttributeValueException extends DrmaaException {
    public InvalidAttributeValueException() {}

    public InvalidAttributeValueException(String message) {
        super(message);
    }
}
