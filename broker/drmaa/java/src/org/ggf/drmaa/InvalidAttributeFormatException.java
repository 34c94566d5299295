package org.ggf.drmaa;

public class InvalidAttributeFormatException extends InvalidAttributeValueException {
    public InvalidAttributeFormatException() {}

    public InvalidAttributeFormatException(String message) {
        super(message);
    }
}
