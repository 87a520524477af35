"""Who is calling, and what they may use: tokens, principals, scopes and guards."""
