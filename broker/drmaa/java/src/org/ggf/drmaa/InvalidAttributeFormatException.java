package org.ggf.drmaa;

/** The attribute's value is malformed. */
public class InvalidAttributeFormatException extends InvalidAttributeValueException {
    public InvalidAttributeFormatException() {}

    public InvalidAttributeFormatException(String message) {
        super(message);
    }
}
