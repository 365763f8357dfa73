"""Files as text, or as pictures that a model takes: for attachments, knowledge and toolsets."""
