package org.ggf.drmaa;

/** Two attributes contradict each other. */
public class ConflictingAttributeValuesException extends InvalidAttributeValueException {
    public ConflictingAttributeValuesException() {}

    public ConflictingAttributeValuesException(String message) {
        super(message);
    }
}
