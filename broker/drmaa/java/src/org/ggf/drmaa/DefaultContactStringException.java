package org.ggf.drmaa;

public class DefaultContactStringException extends InvalidContactStringException {
    public DefaultContactStringException() {}

    public DefaultContactStringException(String message) {
        super(message);
    }
}
