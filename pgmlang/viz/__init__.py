"""Pictures of models and results. A module that draws brings matplotlib, so it is imported where it is used."""
