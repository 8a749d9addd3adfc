"""The Hugging Face Hub: fetch a dataset from it, or publish one. Its client is imported only when needed."""
