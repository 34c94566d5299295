package org.ggf.drmaa;

public class ConflictingAttributeValuesException extends InvalidAttributeValueException {
    public ConflictingAttributeValuesException() {}

    public ConflictingAttributeValuesException(String message) {
        super(message);
    }
}
