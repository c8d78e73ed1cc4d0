//! Records to answers: process state, resolved samples and their text.
