//! Parts that fail come back by themselves.
