package org.ggf.drmaa;

/** The template is not from this session, or has been deleted. */
public class InvalidJobTemplateException extends DrmaaException {
    public InvalidJobTemplateException() {}

    public InvalidJobTemplateException(String message) {
        super(message);
    }
}
