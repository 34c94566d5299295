package org.ggf.drmaa;

public class InvalidContactStringException extends DrmsInitException {
    public InvalidContactStringException() {}

    public InvalidContactStringException(String message) {
        super(message);
    }
}
