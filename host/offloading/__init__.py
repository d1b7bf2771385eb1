"""Work that goes on after its call has answered: jobs and delegated tasks."""
