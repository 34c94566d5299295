package org.ggf.drmaa;

/** The contact string names nothing that can be opened. */
public class InvalidContactStringException extends DrmsInitException {
    public InvalidContactStringException() {}

    public InvalidContactStringException(String message) {
        super(message);
    }
}
