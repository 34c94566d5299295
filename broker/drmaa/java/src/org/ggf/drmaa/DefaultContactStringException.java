package org.ggf.drmaa;

/** The default contact does not work. */
public class DefaultContactStringException extends InvalidContactStringException {
    public DefaultContactStringException() {}

    public DefaultContactStringException(String message) {
        super(message);
    }
}
