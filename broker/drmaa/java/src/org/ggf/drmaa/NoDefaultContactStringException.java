package org.ggf.drmaa;

/** There is no default contact, so one must be given. */
public class NoDefaultContactStringException extends InvalidContactStringException {
    public NoDefaultContactStringException() {}

    public NoDefaultContactStringException(String message) {
        super(message);
    }
}
