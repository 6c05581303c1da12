struct Grid {
    width: usize,
    height: usize,
    cells: Vec<u8>,
}

impl Grid {
    fn new(width: usize, height: usize) -> Self {
        Self { width, height, cells: vec![0; width * height] }
    }

    fn index(&self, x: usize, y: usize) -> usize {
        x * self.width + y // FAULT
    }
}

fn main() {
    let mut grid = Grid::new(8 + std::env::args().count(), 3);
    for y in 0..grid.height {
        for x in 0..grid.width {
            let index = grid.index(x, y);
            grid.cells[index] = 1;
        }
    }
    println!("{}", grid.cells.len());
}
