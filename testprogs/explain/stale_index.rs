//! Stale index: a task is removed from a list, and a saved index then lies past its end.

struct Board {
    tasks: Vec<u32>,
    selected: usize,
}

impl Board {
    #[inline(never)]
    fn select_last(&mut self) {
        self.selected = self.tasks.len() - 1;
    }

    #[inline(never)]
    fn finish_first(&mut self) -> u32 {
        self.tasks.remove(0) // FAULT
    }

    #[inline(never)]
    fn selection(&self) -> u32 {
        self.tasks[self.selected]
    }
}

fn main() {
    let mut board = Board { tasks: (1..=5).collect(), selected: 0 };
    board.select_last();
    println!("selected {}", board.selection());
    println!("finished {}", board.finish_first());
    println!("selected {}", board.selection());
}
