// Ragged rows. Each result has one owner, which takes its terms in a fixed order. Constant: the type REAL.

// Row r of `product` is the sum, or the maximum, over the entries row_at[r] and on, of a row of `dense`. Adjacent
// threads take adjacent columns. Unless `indexed`, entry e stands for row e; and unless `weighted`, its value is 1.
KERNEL multiply(Index rows, Index width, int indexed, int weighted, int maximise, In<Index> row_at, In<int> columns,
                In<REAL> values, In<REAL> dense, Out<REAL> product) {
    EACH(at, rows * width) {
        Index row = at / width, column = at - row * width;
        REAL total = maximise ? NEVER : 0;
        for (Index entry = row_at[row], stop = row_at[row + 1]; entry < stop; entry++) {
            REAL term = dense[(indexed ? columns[entry] : entry) * width + column];
            if (weighted) term *= values[entry];
            total = !maximise ? total + term : term > total || term != term ? term : total;
        }
        product[at] = total;
    }
}

KERNEL number_rows(Index rows, In<Index> row_at, Out<Index> numbers) {
    EACH(at, row_at[rows]) numbers[at] = row_of(row_at, rows, at);
}
