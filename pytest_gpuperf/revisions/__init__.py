"""Other versions of a project: reading them from git, and building them aside, away from the user's checkout."""
