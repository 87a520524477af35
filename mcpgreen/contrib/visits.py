"""What the model is told when a site does not take a call for its user's."""

NOT_THE_USER = "The site signed the user out, or took the call for another's, so nothing was done."
AS_NOBODY = "The view does not accept the caller's sign-in, so it answered as it would a visitor."
